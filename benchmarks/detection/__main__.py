from benchmarks.detection import main

main()
