"""Rare events, by importance sampling."""
