"""Where maps come from: files, suites, the simulator and the Intake catalog."""
