from unstyle.launch.cli import main

main()
