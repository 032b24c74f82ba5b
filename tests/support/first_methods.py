from stateline.stores import Row, Store, open_store


class FirstMethods:
    """A user's own store, written against the first release. It has only that release's methods and types."""

    def __init__(self, location):
        self.location, self.inner = location, open_store(location)
        for name in vars(Store):
            if not name.startswith("_") and not hasattr(self, name):
                setattr(self, name, getattr(self.inner, name))

    def row(self, *names):
        return (row := self.inner.row(*names)) and Row(*row)

    def rows(self, query):
        return [Row(*row) for row in self.inner.rows(query)]

    def __reduce__(self):
        """A child process opens it anew."""
        return FirstMethods, (self.location,)
