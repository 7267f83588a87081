from sgdcurves.cli.main import main

main()
