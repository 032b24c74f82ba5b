"""Runs a user's JavaScript in QuickJS, in a child process that can be killed."""
