from stateline.stores import Store, open_store


class FirstMethods:
    """A user's own store, written against the first release. It has only that release's methods."""

    def __init__(self, location):
        store = open_store(location)
        for name in vars(Store):
            if not name.startswith("_"):
                setattr(self, name, getattr(store, name))
