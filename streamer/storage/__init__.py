"""The run directory: its writer, its reader and the conversion of older formats."""
