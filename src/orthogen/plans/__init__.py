"""Treatment plans and rules, who follows them, and their ratios."""
