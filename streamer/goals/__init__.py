"""Goals say what should happen to a pose. Attacks decide how."""
