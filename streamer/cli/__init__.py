"""The posedrift command."""
