"""What `migrate` leaves to you, done on small models. Each file has a `make_config`."""
