"""What is stored: saved plans, compiled functions, orders and states."""
