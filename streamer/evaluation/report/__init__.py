"""The tables and charts of an evaluation. pandas and matplotlib are imported on first use."""
