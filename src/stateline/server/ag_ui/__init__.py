"""AG-UI, with a session as the thread. The client resends all that it has; the session is the truth."""
