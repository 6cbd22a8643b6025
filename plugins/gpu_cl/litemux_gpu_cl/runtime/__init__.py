"""Building, tuning and running plans on an OpenCL device."""
