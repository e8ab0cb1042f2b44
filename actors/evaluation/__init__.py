"""Scoring, checking, filming and exporting."""
