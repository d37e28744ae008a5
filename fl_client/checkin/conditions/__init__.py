"""When a device is willing to work: `when=` and `--when`."""
