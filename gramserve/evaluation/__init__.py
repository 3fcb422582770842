"""Measures answers against labels, and fits a calibration to them."""
