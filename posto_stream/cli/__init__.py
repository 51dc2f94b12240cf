"""One small module per command. Heavy imports happen inside the commands."""
