"""The paper's grid, its published values, and the tables and figures made from result rows."""
