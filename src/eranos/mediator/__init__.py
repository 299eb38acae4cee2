"""Releases in, settlement out. Nothing here can reach a party's rows."""
