"""Runs a user's JavaScript in QuickJS, in a child process that can be killed."""

from stateline.flowise.sandbox.script import Script, ScriptError

__all__ = ["Script", "ScriptError"]
