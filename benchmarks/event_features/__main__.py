from benchmarks.event_features import main

main()
