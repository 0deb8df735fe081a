"""Lets an interpreter run this folder."""

from kopt_bridge.server import serve

serve()
