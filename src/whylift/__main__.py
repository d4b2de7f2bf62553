from whylift.cli.main import main

main()
