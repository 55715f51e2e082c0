import signal

# A shell starts background jobs with SIGINT ignored, and children inherit that. Many tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
