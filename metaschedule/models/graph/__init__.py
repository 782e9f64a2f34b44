"""Whole models. A graph is one large tensor expression, so no pass knows an operator by name.

layout -> fusion.inline -> weights -> attention -> combine -> fusion.groups -> steps -> compile
"""
