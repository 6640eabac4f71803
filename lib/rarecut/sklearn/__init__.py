"""Estimators for one machine."""
