python_tests(CommandLine cli_test.py Logits Run Chat Reports Quantising AsSaved Usage)
python_tests(CommandLine output_test.py Replacing Signals Settings)
python_tests(CommandLine cache_test.py Saving Accidents Speculating Limits)
python_tests(CommandLine real_size_test.py RealSizes LargeOffsets LargerThanMemory)
