"""What both sides know about Ground's notes."""

GROUND_NOTICE = "Ground fixes that"  # ends each note beside which the add-on offers Ground
