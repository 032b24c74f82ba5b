"""The tools of an MCP server, as ordinary tools."""

from importlib.util import find_spec

from stateline.state.errors import MissingExtraError

if not find_spec("mcp"):
    raise MissingExtraError("An MCP server", "mcp")

from stateline.mcp.faults import MCPServerError
from stateline.mcp.http import HTTPServer
from stateline.mcp.server import Server
from stateline.mcp.stdio import StdioServer

__all__ = ["HTTPServer", "MCPServerError", "Server", "StdioServer"]
