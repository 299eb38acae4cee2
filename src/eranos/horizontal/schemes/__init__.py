"""Servers that value their clients while they train."""
