"""Arms of bus servos: Feetech STS and Dynamixel protocol 2."""
