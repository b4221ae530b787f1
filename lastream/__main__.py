from lastream.cli import main

main()
