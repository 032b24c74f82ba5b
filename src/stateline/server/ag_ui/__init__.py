"""The AG-UI protocol. A thread is a session. The client resends its whole copy, but the session decides."""
