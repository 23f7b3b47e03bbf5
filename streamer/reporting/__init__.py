"""Terminal text, charts, HTML pages and video export."""
