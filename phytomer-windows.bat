@echo off
rem Double-click this file to start phytomer in your browser. The first start sets it up.
setlocal
title phytomer
pushd "%~dp0"
if not exist run.py goto not_extracted

rem Without Python, "python" is a stub that offers the Microsoft Store, so each candidate is run.
rem Only a real Python of version 3.9 or later exits with 39.
set "VERSION_CHECK=import sys; sys.exit(39 * (sys.version_info >= (3, 9)))"
set "PYTHON_COMMAND=py -3"
%PYTHON_COMMAND% -c "%VERSION_CHECK%" >nul 2>nul
if %errorlevel% equ 39 goto start_app
set "PYTHON_COMMAND=python"
%PYTHON_COMMAND% -c "%VERSION_CHECK%" >nul 2>nul
if %errorlevel% neq 39 goto no_python

:start_app
%PYTHON_COMMAND% run.py app %*
if errorlevel 1 pause
exit /b

:no_python
echo phytomer needs Python, which is not installed on this computer.
echo.
echo   1. Download Python from https://www.python.org/downloads/ and run its installer.
echo   2. Double-click this file again.
echo.
pause
exit /b 1

:not_extracted
echo This file must stay with the rest of phytomer.
echo If it is inside a ZIP file, right-click that file, choose "Extract All", and start it from there.
pause
exit /b 1
