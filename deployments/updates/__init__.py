"""Decides which replicas a new config replaces, and whether new ones can start first."""
