"""Checking a settlement, as an auditor or as one party, and checking any allocation."""
