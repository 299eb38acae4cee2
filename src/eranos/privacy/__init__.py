"""Noise, accounting and the ledger."""
