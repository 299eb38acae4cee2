"""Semivalues of tens of players, by one regression for each size of coalition."""
