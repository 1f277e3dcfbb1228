from benchmarks.monitoring import main

main()
