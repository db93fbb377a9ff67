from distmvs.cli.app import main

main()
