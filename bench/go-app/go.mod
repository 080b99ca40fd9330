module bench/app

go 1.27
