"""What a device agrees to send."""
