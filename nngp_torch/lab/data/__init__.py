"""Inputs: bundled, synthetic, downloaded, or from a user's file."""
