"""Turns what earlier releases stored into today's form. No other package knows those formats."""
