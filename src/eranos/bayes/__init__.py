"""Gaussian algebra."""
