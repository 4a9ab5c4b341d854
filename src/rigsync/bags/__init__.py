"""Write and read bags, and turn messages into arrays and images."""
