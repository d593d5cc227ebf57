"""Answering /recommend."""
