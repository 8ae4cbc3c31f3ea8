"""Whole stores, and people's corrections."""
