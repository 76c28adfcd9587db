"""What draws say: figures of merit, tension and calibration."""
