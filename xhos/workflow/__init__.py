"""Recipes: parse, check, plan, store, run and report."""
