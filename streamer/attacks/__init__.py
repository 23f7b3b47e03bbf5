"""Attacks turn gradients or query results into a perturbation of the frame, within a budget."""
